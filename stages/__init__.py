"""The stages of the pipeline, and the records that pass between them."""
