"""Letters to customers: drafted from alerts, worded, and handed to the mail server."""
