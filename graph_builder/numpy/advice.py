"""What to use in place of NumPy's functions that a `Var` lacks. Without an entry, the nearest name is offered."""

from graph_builder.dsl.registry import INSTEAD

_CHANGES = "It changes an array in place. Run the code under gb.trace, or use {}."
_NO_VALUES = "A Var has no values until the model runs. Use it on x.example, or on what g.run gives."

_ADVICE = {
    "put put_along_axis fill_diagonal": _CHANGES.format("x.at[index].set(values)"),
    "copyto place putmask": _CHANGES.format("np.where"),
    "at": _CHANGES.format("x.at[index].add(values), .multiply, .min or .max"),
    "save savez savez_compressed savetxt array2string array_repr array_str min_scalar_type": _NO_VALUES,
    "frombuffer fromfile fromstring loadtxt genfromtxt": "Read the data with NumPy, and store it with g.constant.",
    "shares_memory may_share_memory": "A Var has no memory, and never changes. Compare Vars with `is`.",
    "busday_count busday_offset is_busday datetime_as_string isnat": "ONNX has no dates. Count days in int64.",
    "einsum_path": "np.einsum multiplies its operands from left to right. Put them in the order that you want.",
    "ma ma.core ma.extras": "ONNX has no masked arrays. Use np.where, where= in a reduction, or np.nanmean.",
    "asmatrix matrix bmat": "Use plain arrays, with @ for products and np.block to join them.",
    "sort_complex": "Use np.sort, or for a complex z, z[np.lexsort((z.imag, z.real))].",
    "lib.scimath": "Whether its result is complex depends on the data. Use the function of np, on x + 0j if need be.",
    "lib.recfunctions": "ONNX has no structured arrays. Keep a Var for each field.",
    "polynomial.polynomial": "Use np.polyval, which takes the highest power first.",
    "strings": "ONNX has few operators on strings: see np.strings.replace, np.strings.partition and gb.op.StringSplit.",
}
INSTEAD.update({name: advice for names, advice in _ADVICE.items() for name in names.split()})
