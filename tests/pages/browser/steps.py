from tests.pages.visitors import PASSWORD, new_account


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def sign_in(page, stack, role):
    email = new_account(stack, role)
    page.goto(f"{stack.url}/staff")
    page.get_by_label("E-mail").fill(email)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    page.wait_for_url("**/staff/")
    return email
