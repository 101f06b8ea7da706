"""An ordinary Flower app. It knows nothing about fedagg."""
