"""`gb.trace`: NumPy code runs unchanged, on arrays that record what is done to them.

A Var never changes. So an array is a view of a buffer, the buffer holds a Var, and writing gives the buffer a new one:
each step from the buffer to the view is undone in turn. Views read the buffer again, and so see every write.

| module | job |
|---|---|
| `bytecode`, `hooking`, `following` | a private copy of the user's code, which reports what it loads and calls |
| `refusing` | errors for what NumPy can do and a model cannot |
| `layout`, `steps`, `memory` | strides; views and their inverses; the buffers that views share |
| `plain_arrays`, `state` | NumPy's own arrays, once something traced is written to them; what one trace remembers |
| `rules`, `values`, `arrays` | the table of what each function does; the numbers and arrays that the code holds |
| `converting`, `miniatures` | to and from Vars; asking NumPy how it would lay a result out |
| `computing`, `writing` | NumPy's functions that compute a new array, and those that change one |
| `viewing`, `striding`, `casting` | those that may give a view |
| `numbers`, `stand_ins` | Python's arithmetic; what stands in for builtins and `math` |
| `numpy_calls`, `operating`, `calling` | what the user's calls and operators do |
| `entry` | `gb.trace` itself |
"""
