description: A yawn with a hand over the mouth.
timeline:
  - {action: drive, duration_s: 6}
  - {action: yawn, duration_s: 4.5, hand: cover_mouth, events: [yawn]}
  - {action: drive, duration_s: 2.5}
