"""Option declarations that several commands share. This package imports only the standard library."""
