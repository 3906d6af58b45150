"""Models as versioned JSON files that hold no training rows and no code.

`schema` lays down what a file holds, and `validation` holds a file to it. `fits`, `families` and `formulas` convert
between that and the objects in memory, for `writer` and `reader`.
"""
