"""Models and policies as source code in other languages, and as objects of other libraries."""
