"""One module for each command, named after it.

Its docstring is its help; `configure(parser)` adds its arguments and `execute(options)` returns the
exit code. Heavy imports go inside `execute`.
"""
