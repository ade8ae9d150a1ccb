"""The LightningModule, the DataModule, the optimiser and logging."""
