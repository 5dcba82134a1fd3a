"""Result types, and their tables, charts and HTML pages."""
