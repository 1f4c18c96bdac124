"""Tables, figures and notes, written to an output directory and to TensorBoard."""
