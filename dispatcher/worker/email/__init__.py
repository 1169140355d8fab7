"""E-mail to customers: `queueing` turns due alerts into rows, and `sender` composes and sends them."""
