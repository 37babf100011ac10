//! CRI's messages and clients, generated from podward's own definition.

#![allow(clippy::enum_variant_names, reason = "the names are the wire format's")]

use std::fmt;

tonic::include_proto!("runtime.v1");

/// The build leaves these two out, for the secrets that they can hold.
macro_rules! opaque_debug {
    ($($message:ty),*) => {$(
        impl fmt::Debug for $message {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str(stringify!($message))
            }
        }
    )*};
}

opaque_debug!(AuthConfig, KeyValue);
