"""Code that generated files carry. A file gets only the definitions that it uses.

Names are unique across these modules. Nothing here may import more than torch and the standard
library at the top, apart from definitions of this package for which the same holds.
"""
