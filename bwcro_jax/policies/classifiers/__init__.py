"""Policies for classification: one multiclass logistic model, and two rules for buying labels."""
