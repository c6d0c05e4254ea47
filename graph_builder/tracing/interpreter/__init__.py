"""The interpreter that runs traced code. It reads bytecode, since code that was typed at a prompt has no source.

A frame is a list of registers, so it can be copied to run both sides of a branch, and every load, store, call and
operator goes through a hook.

| module | job |
|---|---|
| `ir`, `lowering` | a small register machine; CPython's bytecode as that, with all that depends on Python's version |
| `operations`, `exceptions`, `patterns` | what the instructions do |
| `frames`, `calls`, `executor` | the state of a call and its tracebacks; what a call does; the loop over instructions |
| `functions` | runs a function or a generator to its end |
"""
