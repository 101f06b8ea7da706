"""The code that answers the server's questions about a site and about a Flower app.

The server also sends this package to SuperNodes, which need not have fedagg. So it may import only
Flower, the standard library and its own modules.
"""
