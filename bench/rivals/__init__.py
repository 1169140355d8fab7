"""Us beside Svix's open server and Hookdeck Outpost, from emit to arrival."""
