"""What a broker can be asked for, one module for each capability."""
