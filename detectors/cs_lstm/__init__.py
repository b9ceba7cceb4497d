"""CS-LSTM: a contextual and a seasonal LSTM forecast each channel, one sample ahead."""
