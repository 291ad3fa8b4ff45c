//! What a column's name and the shape of its values say of whether they are ids.

/// Things that are numbered, and what their numbers are called.
const ID_WORDS: [&str; 16] = [
    "id", "ids", "uid", "uuid", "guid", "key", "code", "zip", "zipcode", "postcode", "hash",
    "isbn", "sku", "asin", "ean", "token",
];
/// Words that end as an id's name does, and that name a quantity.
const OTHER_WORDS: [&str; 12] = [
    "bid", "paid", "valid", "liquid", "solid", "acid", "fluid", "grid", "aid", "lipid", "humid",
    "void",
];
const THINGS: [&str; 16] = [
    "user", "item", "ad", "product", "customer", "movie", "song", "shop", "store", "seller",
    "brand", "category", "campaign", "author", "site", "device",
];

pub(super) fn has_an_ids_name(name: &str) -> bool {
    let words = words(name);
    let is_last = |list: &[&str]| words.last().is_some_and(|last| list.contains(&&**last));
    match &words[..] {
        // RecBole's header gives each column's type.
        [.., last] if name.ends_with(":float") && last == "float" => false,
        [first, _, ..] if first == "id" => true,
        [only] if THINGS.contains(&&**only) => true,
        [.., last] if last.len() > 2 && last.ends_with("id") => {
            !OTHER_WORDS.iter().any(|word| last == word || *word != "aid" && last.ends_with(word))
        }
        _ => is_last(&ID_WORDS),
    }
}

/// In lower case, and without the digits that end one.
pub(super) fn words(name: &str) -> Vec<String> {
    let (mut words, mut before) = (vec![String::new()], ' ');
    for letter in name.chars() {
        if !letter.is_alphabetic() || letter.is_uppercase() && before.is_lowercase() {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| letter.is_alphabetic()) {
            word.extend(letter.to_lowercase());
        }
        before = letter;
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Whether whole numbers lie as ids do: the common ones far apart, with nothing common between
/// them. A quantity's common values have neighbours that are common too, or are round.
pub(super) fn lie_scattered(numbers: &[f64]) -> bool {
    let mut sorted = numbers.to_vec();
    sorted.sort_by(f64::total_cmp);
    let runs = Vec::from_iter(sorted.chunk_by(|a, b| a == b));
    let common = Vec::from_iter((0..runs.len()).filter(|&at| runs[at].len() >= 4));
    let is_lone = |&&at: &&usize| {
        let is_near = |other: &&[f64]| (other[0] - runs[at][0]).abs() <= 2.0 && other.len() > 1;
        let neighbours = [at.checked_sub(1), Some(at + 1)].map(|at| runs.get(at?));
        runs[at][0] % 5.0 != 0.0 && !neighbours.into_iter().flatten().any(is_near)
    };
    common.len() >= 20 && 5 * common.iter().filter(is_lone).count() >= 3 * common.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_known_by_any_of_their_names() {
        for name in ["itemid", "item_id:token", "reviewerID", "ISBN", "UserId2", "id_user", "movie"]
        {
            assert!(has_an_ids_name(name), "{name}");
        }
        for name in ["maxbid", "amount_paid", "prepaid", "item_price", "user_age", "id_count:float"]
        {
            assert!(!has_an_ids_name(name), "{name}");
        }
    }
}
