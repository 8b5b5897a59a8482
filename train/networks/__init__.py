"""The networks, as plain PyTorch modules. Equation numbers are those of Alam, Habib and Hasan."""
