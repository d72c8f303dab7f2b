format_version: 2
licence: 'Research use only: trained on data sets that do not allow commercial use.'
detector:
  stride_px: 8
  files:
    fp32: {path: detector-fp32-aa026cfe.onnx, sha256: aa026cfe4fd5ba3ad6b7f6859ca92bb1107d4f9303ca25d40550c89079bf5af8}
    fp16: {path: detector-fp16-889ea0b6.onnx, sha256: 889ea0b6069499dc3bfbbe054736de4b42d1847ea961819381405bde33f49551}
    int8: {path: detector-int8-55f52075.onnx, sha256: 55f5207567c9cde3f1a32c73df65f9d1e40b1d3b48252029f8e6d0e1611c48b0}
    int8_tensorrt: {path: detector-int8_tensorrt-037bf4a6.onnx, sha256: 037bf4a6155440f32e34067ddc39e34d0d9008e358aca5d2a5a7018043765217}
  input: {name: pixels, pixels: grey_uint8, height_px: 128, width_px: 224}
  outputs: {turned_grid: face_crop_grid_with_8_rolls}
  provenance:
    made_by: dms-train
    data: [300w, cabin, cew, cfp, lfw, mrl_eyes, no_faces, pointing04]
    steps: 26000
    seed: 0
    validation: {face_cells_found: 0.8946, false_cells_per_image: 0.331, centre_error: 0.064,
      log_side_error: 0.108, turn_right: 0.837}
    export:
      images: 390
      fp16:
        drift: {cell probability: 0.0005, 'crop, % of side': 0.0424}
        sensitive_layers: []
      int8:
        drift: {cell probability: 0.015, 'crop, % of side': 1.0756}
        sensitive_layers: []
      int8_tensorrt:
        drift: {cell probability: 0.0148, 'crop, % of side': 1.118}
        sensitive_layers: []
    licence: 'Research use only: trained on data sets that do not allow commercial
      use.'
face:
  crop_margin: 1.3
  files:
    fp32: {path: face-fp32-9c755cd1.onnx, sha256: 9c755cd1589ffab2ac9219172f8bdb56637b6ef8f10d4d1399828f554ddb84be}
    fp16: {path: face-fp16-113639b1.onnx, sha256: 113639b1b3904fbcf1cf9783ecfba6a85cd00b16bab9fd7b834f80e6836992ba}
    int8: {path: face-int8-6d0d7082.onnx, sha256: 6d0d7082287fea83746bea511cc1f460e8abb787c4b558ee342dcd4ffd6e8c4c}
    int8_tensorrt: {path: face-int8_tensorrt-2bc8e98b.onnx, sha256: 2bc8e98b0fe75091f03e4b8ce3022b3ac8688ac56bf5b039492cda2367fe31c9}
  input: {name: pixels, pixels: grey_uint8, height_px: 96, width_px: 96}
  outputs: {points: ibug68_points_in_crop_units, rotation: rotation_6d_in_crop, confidence: face_logit,
    error: log_of_rotation_error_in_degrees}
  provenance:
    made_by: dms-train
    data: [300w, cabin, cew, cfp, lfw, mrl_eyes, no_faces, pointing04]
    steps: 3000
    seed: 4
    validation: {nme: 3.8576, geodesic_deg: 1.8397, turned_geodesic_deg: 3.0565, faces_accepted: 1.0,
      others_accepted: 0.0}
    export:
      check: its points are off by 0.9% of the face; its rotation is off by 1.6°
      images: 391
      fp16:
        drift: {'points, % of face': 0.0099, 'rotation, °': 0.01, face probability: 0.0001,
          'expected error, %': 0.0307}
        sensitive_layers: []
      int8:
        drift: {'points, % of face': 0.1607, 'rotation, °': 0.3012, face probability: 0.0016,
          'expected error, %': 1.242}
        sensitive_layers: []
      int8_tensorrt:
        drift: {'points, % of face': 0.1664, 'rotation, °': 0.3091, face probability: 0.0015,
          'expected error, %': 1.0832}
        sensitive_layers: []
    licence: 'Research use only: trained on data sets that do not allow commercial
      use.'
eyes:
  crop_side_in_face: 0.27
  files:
    fp32: {path: eyes-fp32-86b25d13.onnx, sha256: 86b25d1347a9a7314b743d4abb250d9d0426b06ea5c1141a697acc6a23c19eea}
    fp16: {path: eyes-fp16-f8f005ee.onnx, sha256: f8f005ee268efee961e6e3599d0808571aaaa0a6c099e77dd4ebfb125c5909ef}
    int8: {path: eyes-int8-e40253d3.onnx, sha256: e40253d397ead446e09e08b60ad84eb6160423d547054c5b006319c199ddddee}
    int8_tensorrt: {path: eyes-int8_tensorrt-6ea73dfe.onnx, sha256: 6ea73dfe48c17793fd25ddd0c5f8bcb9a2260f51dece4137c117eebc52af6349}
  input: {name: pixels, pixels: grey_uint8, height_px: 32, width_px: 32}
  outputs: {state: closed_logit_visible_logit_iris_in_crop_units}
  provenance:
    made_by: dms-train
    data: [300w, cabin, cew, cfp, lfw, mrl_eyes, no_faces, pointing04]
    steps: 24000
    seed: 0
    validation: {closure_right: 0.9845, visible_seen: 0.997, hidden_seen: 0.0338,
      iris_error: 0.0238}
    export:
      images: 390
      fp16:
        drift: {closed probability: 0.0001, open probability: 0.0001, visible probability: 0.0001,
          'iris, % of crop': 0.005}
        sensitive_layers: []
      int8:
        drift: {closed probability: 0.006, open probability: 0.0021, visible probability: 0.002,
          'iris, % of crop': 0.1737}
        sensitive_layers: []
      int8_tensorrt:
        drift: {closed probability: 0.0034, open probability: 0.0021, visible probability: 0.0019,
          'iris, % of crop': 0.185}
        sensitive_layers: []
    licence: 'Research use only: trained on data sets that do not allow commercial
      use.'
identity:
  crop_margin: 1.05
  files:
    fp32: {path: identity-fp32-f5e501d7.onnx, sha256: f5e501d72e6f1fbcb1ffd289810c4c420d4d2356ae9953af3fecb8dc3abfdb8c}
    fp16: {path: identity-fp16-345e9af2.onnx, sha256: 345e9af2616f2c726e97c1e93aaf067da711003f0b736161d329080c3a3fc50b}
    int8: {path: identity-int8-216dc544.onnx, sha256: 216dc544a57bb40dba7d5542f98cabcd0a1c205d0e0aca784a4f1641d31a20c5}
    int8_tensorrt: {path: identity-int8_tensorrt-319cd454.onnx, sha256: 319cd4541354d97d7f6b4d473d187ee0623e8a3c8a2819cb9900ff416cec4c84}
  input: {name: pixels, pixels: grey_uint8, height_px: 64, width_px: 64}
  outputs: {embedding: identity_embedding}
  provenance:
    made_by: dms-train
    data: [300w, cabin, cew, cfp, lfw, mrl_eyes, no_faces, pointing04]
    steps: 14000
    seed: 0
    validation: {frontal_right: 0.8814, cross_pose_right: 0.8764}
    export:
      images: 390
      fp16:
        drift: {'embedding, °': 0.0703}
        sensitive_layers: []
      int8:
        drift: {'embedding, °': 2.8908}
        sensitive_layers: []
      int8_tensorrt:
        drift: {'embedding, °': 2.7963}
        sensitive_layers: []
    licence: 'Research use only: trained on data sets that do not allow commercial
      use.'
mean_face_mm:
- [-73.0, 5.3, 50.1]
- [-72.5, 23.9, 46.1]
- [-70.5, 42.7, 43.0]
- [-66.8, 61.3, 39.5]
- [-59.7, 78.2, 32.0]
- [-48.6, 92.6, 21.3]
- [-34.5, 104.3, 8.7]
- [-18.5, 113.1, -3.3]
- [0.0, 115.8, -7.6]
- [18.5, 113.1, -3.3]
- [34.5, 104.3, 8.7]
- [48.6, 92.6, 21.3]
- [59.7, 78.2, 32.0]
- [66.8, 61.3, 39.5]
- [70.5, 42.7, 43.0]
- [72.5, 23.9, 46.1]
- [73.0, 5.3, 50.1]
- [-57.8, -13.3, 10.0]
- [-49.1, -21.3, 2.2]
- [-37.0, -24.3, -5.2]
- [-24.5, -23.3, -11.6]
- [-12.7, -19.4, -16.5]
- [12.7, -19.4, -16.5]
- [24.5, -23.3, -11.6]
- [37.0, -24.3, -5.2]
- [49.1, -21.3, 2.2]
- [57.8, -13.3, 10.0]
- [0.0, -4.7, -18.7]
- [0.0, 6.6, -26.1]
- [0.0, 17.6, -34.2]
- [0.0, 29.0, -42.3]
- [-15.1, 40.2, -23.0]
- [-7.9, 42.6, -26.7]
- [0.0, 44.4, -28.9]
- [7.9, 42.6, -26.7]
- [15.1, 40.2, -23.0]
- [-44.0, -0.3, 3.1]
- [-36.1, -4.9, -1.6]
- [-27.0, -5.1, -3.3]
- [-19.0, 0.3, -3.1]
- [-27.5, 2.1, -3.0]
- [-36.4, 2.3, -1.3]
- [19.0, 0.3, -3.1]
- [27.0, -5.1, -3.3]
- [36.1, -4.9, -1.6]
- [44.0, -0.3, 3.1]
- [36.4, 2.3, -1.3]
- [27.5, 2.1, -3.0]
- [-28.3, 65.9, -5.2]
- [-18.1, 59.9, -17.9]
- [-7.4, 56.8, -25.5]
- [0.0, 58.5, -26.5]
- [7.4, 56.8, -25.5]
- [18.1, 59.9, -17.9]
- [28.3, 65.9, -5.2]
- [18.7, 74.7, -14.5]
- [8.3, 78.8, -20.9]
- [0.0, 79.6, -22.0]
- [-8.3, 78.8, -20.9]
- [-18.7, 74.7, -14.5]
- [-24.3, 66.1, -7.2]
- [-7.6, 63.2, -23.4]
- [0.0, 63.8, -24.6]
- [7.6, 63.2, -23.4]
- [24.3, 66.1, -7.2]
- [7.8, 69.7, -21.1]
- [0.0, 70.4, -22.3]
- [-7.8, 69.7, -21.1]
