"""The interpreter that runs traced code. It reads bytecode, since code that was typed at a prompt has no source.

A frame is a list of registers, so it can be copied to run both sides of a branch, and every load, store, call and
operator goes through a hook.

| module | job |
|---|---|
| `ir` | a small register machine |
| `lowering`, `opcodes` | CPython's bytecode as that; nothing else depends on Python's version |
| `operations`, `iteration`, `exceptions`, `patterns` | what the instructions do |
| `generators` | runs one as a list, or item by item within a Loop |
| `frames`, `calls`, `executor` | the state of a call and its tracebacks; what a call does; the loop over instructions |
| `cfg`, `handlers` | dominators, loops and liveness; whether an exception would be caught |
| `scheduler`, `loops` | turn jumps on traced conditions into branches and loops |
| `joins`, `optional` | merge the registers of paths; a variable that has a value on only some |
| `case_splits` | an instruction that uses an object which a traced condition chose |
| `functions` | runs a function or a generator to its end |
"""
