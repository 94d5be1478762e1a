"""What spans several parts: loading, demos and studies."""
