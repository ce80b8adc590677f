"""Two kinds of page, since a new Wagtail project has only an empty home page."""
