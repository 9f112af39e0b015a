"""Export of the data set, as one file or as a Hugging Face directory."""
