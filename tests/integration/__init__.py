import pytest

# For tests whose outcome does not depend on the database.
ONE_DATABASE = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
