# The few parts of openpilot's log format that replay reads.
#
# Cap'n Proto puts no names on the wire: a field's place follows from the ordinals and widths before it.
# Fields named unusedN are there only to hold that place.
@0xd5b1c07a39e4f682;

# openpilot declares one union member per service, all sharing a pointer. Reading the union's tag as a plain
# number needs no list of them, so events from any release or fork can be skipped.
struct Event {
  logMonoTime @0 :UInt64;
  tag @1 :UInt16;
  valid @2 :Bool = true;
  body @3 :AnyPointer;
}

struct InitData {
  unused0 @0 :AnyPointer;
  unused1 @1 :AnyPointer;
  unused2 @2 :AnyPointer;
  deviceType @3 :UInt16;
}

struct FrameData {
  frameId @0 :UInt32;
  unused1 @1 :UInt32;
  timestampEof @2 :UInt64;
  unused3 @3 :UInt64;  # From here, one field stands for each word of data up to byte 80.
  unused4 @4 :UInt64;
  unused5 @5 :UInt64;
  unused6 @6 :UInt64;
  unused7 @7 :UInt64;
  unused8 @8 :UInt64;
  unused9 @9 :UInt64;
  unused10 @10 :UInt64;
  sensor @11 :UInt16;
}

struct EncodeIndex {
  frameId @0 :UInt32;
  unused1 @1 :UInt16;
  unused2 @2 :UInt32;
  unused3 @3 :Int32;
  segmentId @4 :UInt32;  # the frame's position in this segment's video
  unused5 @5 :UInt32;
  unused6 @6 :UInt64;
  timestampEof @7 :UInt64;
}

struct LiveCalibration {
  unused0 @0 :AnyPointer;
  oldStatus @1 :Int8;  # the only status before May 2023
  unused2 @2 :Int32;
  calPerc @3 :Int8;
  unused4 @4 :AnyPointer;
  unused5 @5 :AnyPointer;
  unused6 @6 :AnyPointer;
  rpyCalib @7 :List(Float32);
  unused8 @8 :AnyPointer;
  validBlocks @9 :Int32;
  unused10 @10 :AnyPointer;
  calStatus @11 :UInt16;
}

struct CarState {
  unused0 @0 :AnyPointer;
  vEgo @1 :Float32;
  unused2 @2 :AnyPointer;
  unused3 @3 :Float32;
  gasPressed @4 :Bool;
  unused5 @5 :Float32;
  brakePressed @6 :Bool;
  steeringAngleDeg @7 :Float32;
  steeringTorque @8 :Float32;
  steeringPressed @9 :Bool;
  unused10 @10 :AnyPointer;
  unused11 @11 :AnyPointer;
  unused12 @12 :AnyPointer;
  unused13 @13 :AnyPointer;
  unused14 @14 :UInt16;
  unused15 @15 :Float32;
  aEgo @16 :Float32;
  unused17 @17 :Float32;
  standstill @18 :Bool;
  unused19 @19 :Bool;
  leftBlinker @20 :Bool;
  rightBlinker @21 :Bool;
  yawRate @22 :Float32;
  unused23 @23 :Bool;
  unused24 @24 :Bool;
  unused25 @25 :Bool;
  unused26 @26 :Bool;
  unused27 @27 :Float32;
  unused28 @28 :Bool;
  unused29 @29 :Bool;
  unused30 @30 :Bool;
  unused31 @31 :Bool;
  unused32 @32 :Bool;
  leftBlindspot @33 :Bool;
  rightBlindspot @34 :Bool;
}
