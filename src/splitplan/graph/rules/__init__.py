"""Row rules: which input rows an operator requires, and how it runs on a band."""
