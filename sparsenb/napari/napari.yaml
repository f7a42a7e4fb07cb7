name: sparsenb
display_name: sparsenb
categories: [Image Processing, IO]
contributions:
  commands:
    - id: sparsenb.panel
      title: Denoise
      python_name: sparsenb.napari.panel:Panel
    - id: sparsenb.reader
      title: Open with sparsenb
      python_name: sparsenb.napari.reader:reader_for
  widgets:
    - command: sparsenb.panel
      display_name: Denoise
  menus:
    napari/layers/filter:
      - command: sparsenb.panel
  readers:
    - command: sparsenb.reader
      accepts_directories: true
      filename_patterns: [
        "*.tif", "*.tiff", "*.btf", "*.tf8", "*.ome", "*.svs", "*.lsm", "*.stk", "*.ndpi", "*.qptiff", "*.scn",
        "*.czi", "*.ims", "*.lif", "*.nd2",
        "*.mrc", "*.mrcs", "*.ali", "*.preali", "*.ccp4", "*.map", "*.rec", "*.st",
        "*.zarr", "*.zarr/*", "*.h5", "*.hdf5", "*.he5", "*.nxs", "*.nc", "*.nc4", "*.npy",
        "*.png", "*.jpg", "*.jpeg",
        "*.jp2", "*.vrt", "*.img", "*.bil", "*.bip", "*.bsq", "*.dat", "*.ntf",
      ]
