"""Mutable arrays over immutable Vars, and `gb.trace`, which runs NumPy code on them unchanged.

Mutation is functionalized. An array is a view of a buffer, and the buffer holds a Var. A write applies the inverse of
each view operation in turn and gives the buffer a new Var. Views read the buffer again, and so see every write.

| module | job |
|---|---|
| `strides`, `view_ops`, `memory` | strides; view operations and their inverses; the buffers that views share |
| `tracers`, `arrays`, `proxies` | the traced numbers and arrays; their conversion to and from Vars |
| `concrete_arrays`, `state` | NumPy's own arrays as constants and as targets of writes; the state of a trace |
| `handlers`, `unsupported` | the table of handlers by function name; errors for what a model cannot do |
| `array_functions`, `layout_probe` | functions that compute a new array; the layout that NumPy would give it |
| `fast_path` | ufuncs and operators on arrays in C order |
| `views`, `stride_tricks`, `asarray`, `mutation` | functions that may return a view, and those that write |
| `python_numbers`, `builtin_overrides` | Python's arithmetic; the builtins and `math` |
| `number_ranges` | assertions that a Python int fits 64 bits, and that a power is real |
| `interpreter`, `stubs`, `skip_list` | runs the user's bytecode; the functions that call it; the code that it skips |
| `call_hooks`, `numpy_calls`, `operator_hooks`, `attributes` | what calls, operators and attributes do in traced code |
| `queries`, `containers`, `text` | what an array is and shares; sets and dicts with traced keys; messages |
| `random_numbers` | draws from generators, as constants or as random operators |
| `cursors`, `data_errors` | iterators that a Loop can index; errors that depend on values, for their handlers |
| `identity`, `polyfills` | `is`; builtins that branch or loop, in Python that the trace follows |
| `interception` | lets a frontend take over calls |
| `unfollowed` | keeps Python code that is not interpreted from reading old values |
| `foreign_calls`, `numba_calls` | other libraries' compiled code: our implementation, its Python, or an error |
| `sklearn_replacements` | Python code of scikit-learn's that has a better form in a model |
| `gufuncs`, `floating_point_errors` | `np.vectorize`; the checks that `np.errstate` asks for |
| `constant_values` | the values of arrays that depend on constants alone |
| `regions`, `heap`, `row_windows` | what a branch or a loop body changes; snapshots of objects; a step's own row |
| `path_conditions`, `checks`, `control_flow` | what is known on a path; run-time checks; `If` and `Loop` |
| `entry`, `array_api` | the two ways in: `gb.trace`, and the Array API's namespace |
"""
