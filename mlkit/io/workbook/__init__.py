"""The workbook reader and writer. Cells are read as a spreadsheet displays them."""
