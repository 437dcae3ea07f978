"""Report blocks and charts, and their renderers for HTML, Markdown and image files."""
