"""Reading and writing files.

`reader` takes a file through four steps: its bytes (`sources`), its table (`kinds`), the roles of the columns (`roles`)
and the values of the cells (`values`). `table` joins the last two into samples, and `ordering` sorts those by time.
`frames` lets a table in memory join after the second step.
"""
