-- A text without the case, spacing and sentence punctuation that make no other search of it.
CREATE MACRO folded(words) AS trim(regexp_replace(
    translate(lower(nfc_normalize(words)), '“”„‘’¿¡', '"""'''''),
    '[.,;:?!。、؟،？！]*([\s\pZ]+|$)', ' ', 'g'
));
