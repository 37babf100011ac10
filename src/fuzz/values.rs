//! Quantities, image references and `$(VAR)`.

use super::{damage, fuzz, pick, text_of};
use crate::spec::{ImageRef, Quantity, expand};

#[test]
fn fuzz_a_quantity_is_its_digits_times_its_suffix_rounded_up() {
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    fuzz(20_000, |rng| {
        let (digits, decimals) = (u128::from(rng.u32(..) >> rng.u8(..32)), rng.i32(0..8));
        let (suffix, tens, twos) = match rng.u8(..3) {
            0 => rng.choice(decimal.iter().zip(0..10)).map(|(it, index)| (it.to_string(), index * 3 - 9, 0)).unwrap(),
            1 => rng
                .choice(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().zip(1..7))
                .map(|it| (it.0.to_string(), 0, it.1 * 10))
                .unwrap(),
            _ => [rng.i32(-20..20)].map(|tens| (format!("{}{tens}", pick(rng, &["e", "E"])), tens, 0))[0].clone(),
        };
        let padded = format!("{digits:08}");
        let (whole, fraction) = padded.split_at(padded.len() - decimals as usize);
        let text = format!("{}{whole}.{fraction}{suffix}", pick(rng, &["", "+"]));
        let in_units_of = |exponent: i32| match tens - decimals - exponent {
            shift @ 0.. => (digits << twos).saturating_mul(10u128.pow(shift as u32)),
            shift => (digits << twos).div_ceil(10u128.pow(shift.unsigned_abs())),
        };
        let quantity: Quantity = text.parse().unwrap();
        assert_eq!(u128::from(quantity.value()), in_units_of(0).min(i64::MAX as u128), "{text}");
        assert_eq!(u128::from(quantity.milli()), in_units_of(-3).min(u64::MAX.into()), "{text}");
    });
}

#[test]
fn fuzz_the_canonical_form_of_a_quantity_is_the_same_amount_and_stays() {
    fuzz(20_000, |rng| {
        let number = text_of(rng, "0|1|9|5|000|1024|9223372036854775807|.|-|+", 5);
        let text = number + &text_of(rng, "e|E|Ki|Ei|Mi|m|n|k|-|9|2147483647|2147483648| |é", 3);
        let Ok(quantity) = text.parse::<Quantity>() else { return };
        let again: Quantity = quantity.to_string().parse().unwrap();
        assert_eq!((&again, again.to_string()), (&quantity, quantity.to_string()), "{text}");
        assert!(quantity.value() <= quantity.milli() && quantity.value() <= i64::MAX as u64, "{text}");
    });
}

#[test]
fn fuzz_an_image_reference_keeps_its_parts_and_a_damaged_one_is_refused_or_stable() {
    fuzz(20_000, |rng| {
        let registry = pick(rng, &["example.com", "localhost", "a-b.c:5000", "10.0.0.1:1", "[fd00::1]:2", "Host"]);
        let path = format!("a{}", text_of(rng, "b|0|.c|_d|__e|--f|/g", 8));
        let (tag, digest) = (format!(":_{}", text_of(rng, "a|Z|0|.|-|_", 20)), format!("@sha256:{}", "0f".repeat(32)));
        let (tag, digest) = (pick(rng, &["", &*tag]), pick(rng, &["", &*digest]));
        let text = format!("{registry}/{path}{tag}{digest}");
        let image: ImageRef = text.parse().unwrap();
        let version = [digest, tag, ":latest"].into_iter().find(|it| !it.is_empty()).unwrap();
        assert_eq!((image.registry(), image.qualified()), (registry, format!("{registry}/{path}{version}")));

        let mut bytes = text.into_bytes();
        damage(rng, &mut bytes);
        let Ok(image) = String::from_utf8_lossy(&bytes).parse::<ImageRef>() else { return };
        let qualified = image.qualified();
        assert!(qualified.bytes().all(|byte| byte.is_ascii_graphic()) && !image.repository().contains(".."), "{image}");
        assert!(qualified.starts_with(&image.repository()) && image.repository().starts_with(image.registry()));
        assert_eq!(qualified.parse::<ImageRef>().unwrap().qualified(), qualified);
    });
}

#[test]
fn fuzz_expansion_agrees_with_a_plain_scan_and_keeps_its_bound() {
    let lookup = |name: &str| [("A", "one"), ("B", "$(A)"), ("E", "")].iter().find(|it| it.0 == name).map(|it| it.1);
    fuzz(20_000, |rng| {
        let text = text_of(rng, "$|$(|(|)|A|B|E|$(A)|é", 10);
        let (mut expected, mut rest) = (String::new(), &text[..]);
        while let Some(first) = rest.chars().next() {
            let (given, taken) = match rest.strip_prefix("$(").and_then(|inner| inner.split_once(')')) {
                Some((name, _)) => (lookup(name).unwrap_or(&rest[..name.len() + 3]), name.len() + 3),
                None if rest.starts_with("$$") => ("$", 2),
                None => (&rest[..first.len_utf8()], first.len_utf8()),
            };
            expected += given;
            rest = &rest[taken..];
        }
        let most = rng.usize(..30);
        assert_eq!(expand(&text, most, lookup), Some(expected).filter(|it| it.len() <= most), "{text}");
    });
}
