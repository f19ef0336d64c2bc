"""What the tests of the `ferry` package share."""
