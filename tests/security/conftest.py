from tests.pages.conftest import portal, staff_as

__all__ = ["portal", "staff_as"]
