//! Today's binary against what release 0.1.0 stored and promised. See fixtures/README.md.

mod bed;
mod interface;
mod pins;
mod takeover;

const NOTHING: [&str; 0] = [];
