"""Readers of the datasets' official files, and the arrays that models train on."""
