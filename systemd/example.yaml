# edge-dms: docs/configuration.md describes every key. After a change: sudo systemctl reload edge-dms@NAME
format_version: 1

camera:
  source: /dev/video0  # or /dev/v4l/by-id/..., jetson-csi, pi-libcamera, rtsp://...

# seat: left  # the driver's side of the vehicle

# rules:
#   preset: euro-ncap  # or eu-addw

# hook:
#   command: [/usr/local/bin/buzzer]

# can:
#   channel: can0
#   speed: j1939  # or obd2, or dbc

# mqtt:
#   url: mqtts://broker.example.com
#   topic: fleet/truck-12/cab
#   username: truck-12
#   password_file: mqtt-password

# metrics:
#   port: 9464
