"""The checks of `dispatcher doctor`. They only read. `checks` lists them and runs them."""
