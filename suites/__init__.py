"""The specification. As a package, its modules cannot clash with a project's own tests of the same names."""
