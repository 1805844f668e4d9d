# Laid over compose.site.yaml: gives the site a GPU.
services:
  site:
    image: hedgerow:${TORCH:?set TORCH to the CUDA build that the image was made with}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
