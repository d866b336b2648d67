//! The weights of `utf8mb4_general_ci`: one for each character, which is its capital without accents.

use std::collections::HashMap;
use std::sync::LazyLock;

/// The characters that weigh as another letter than their capital.
const FOLDS: &[(char, &str)] = &[
    ('A', "ÀÁÂÃÄÅàáâãäåĀāĂăĄąǍǎǞǟǠǡǺǻȀȁȂȃȦȧḀḁẠạẢảẤấẦầẨẩẪẫẬậẮắẰằẲẳẴẵẶặ"),
    ('B', "ḂḃḄḅḆḇ"),
    ('C', "ÇçĆćĈĉĊċČčḈḉ"),
    ('D', "ĎďḊḋḌḍḎḏḐḑḒḓ"),
    ('E', "ÈÉÊËèéêëĒēĔĕĖėĘęĚěȄȅȆȇȨȩḔḕḖḗḘḙḚḛḜḝẸẹẺẻẼẽẾếỀềỂểỄễỆệ"),
    ('F', "Ḟḟ"),
    ('G', "ĜĝĞğĠġĢģǦǧǴǵḠḡ"),
    ('H', "ĤĥȞȟḢḣḤḥḦḧḨḩḪḫẖ"),
    ('I', "ÌÍÎÏìíîïĨĩĪīĬĭĮįİǏǐȈȉȊȋḬḭḮḯỈỉỊị"),
    ('J', "Ĵĵǰ"),
    ('K', "ĶķǨǩḰḱḲḳḴḵ"),
    ('L', "ĹĺĻļĽľḶḷḸḹḺḻḼḽ"),
    ('M', "ḾḿṀṁṂṃ"),
    ('N', "ÑñŃńŅņŇňǸǹṄṅṆṇṈṉṊṋ"),
    ('O', "ÒÓÔÕÖòóôõöŌōŎŏŐőƠơǑǒǪǫǬǭȌȍȎȏȪȫȬȭȮȯȰȱṌṍṎṏṐṑṒṓỌọỎỏỐốỒồỔổỖỗỘộỚớỜờỞởỠỡỢợ"),
    ('P', "ṔṕṖṗ"),
    ('R', "ŔŕŖŗŘřȐȑȒȓṘṙṚṛṜṝṞṟ"),
    ('S', "ßŚśŜŝŞşŠšȘșṠṡṢṣṤṥṦṧṨṩẛ"),
    ('T', "ŢţŤťȚțṪṫṬṭṮṯṰṱẗ"),
    ('U', "ÙÚÛÜùúûüŨũŪūŬŭŮůŰűŲųƯưǓǔǕǖǗǘǙǚǛǜȔȕȖȗṲṳṴṵṶṷṸṹṺṻỤụỦủỨứỪừỬửỮữỰự"),
    ('V', "ṼṽṾṿ"),
    ('W', "ŴŵẀẁẂẃẄẅẆẇẈẉẘ"),
    ('X', "ẊẋẌẍ"),
    ('Y', "ÝýÿŶŷŸȲȳẎẏẙỲỳỴỵỶỷỸỹ"),
    ('Z', "ŹźŻżŽžẐẑẒẓẔẕ"),
    ('Æ', "ǢǣǼǽ"),
    ('Ø', "Ǿǿ"),
    ('Ʒ', "Ǯǯ"),
    ('Α', "ΆάἀἁἂἃἄἅἆἇἈἉἊἋἌἍἎἏὰᾀᾁᾂᾃᾄᾅᾆᾇᾈᾉᾊᾋᾌᾍᾎᾏᾰᾱᾲᾳᾴᾶᾷᾸᾹᾺᾼ"),
    ('Ε', "ΈέἐἑἒἓἔἕἘἙἚἛἜἝὲῈ"),
    ('Η', "ΉήἠἡἢἣἤἥἦἧἨἩἪἫἬἭἮἯὴᾐᾑᾒᾓᾔᾕᾖᾗᾘᾙᾚᾛᾜᾝᾞᾟῂῃῄῆῇῊῌ"),
    ('Ι', "ΊΐΪίϊἰἱἲἳἴἵἶἷἸἹἺἻἼἽἾἿὶῐῑῒῖῗῘῙῚ"),
    ('Ο', "ΌόὀὁὂὃὄὅὈὉὊὋὌὍὸῸ"),
    ('Ρ', "ῤῥῬ"),
    ('Σ', "ϲ"),
    ('Υ', "ΎΫΰϋύὐὑὒὓὔὕὖὗὙὛὝὟὺῠῡῢῦῧῨῩῪ"),
    ('Ω', "ΏώὠὡὢὣὤὥὦὧὨὩὪὫὬὭὮὯὼᾠᾡᾢᾣᾤᾥᾦᾧᾨᾩᾪᾫᾬᾭᾮᾯῲῳῴῶῷῺῼ"),
    ('ϒ', "ϓϔ"),
    ('І', "Її"),
    ('А', "ӐӑӒӓ"),
    ('Г', "Ѓѓ"),
    ('Е', "ЀЁѐёӖӗ"),
    ('Ж', "ӁӂӜӝ"),
    ('З', "Ӟӟ"),
    ('И', "ЍѝӢӣӤӥ"),
    ('К', "Ќќ"),
    ('О', "Ӧӧ"),
    ('У', "ЎўӮӯӰӱӲӳ"),
    ('Ч', "Ӵӵ"),
    ('Ы', "Ӹӹ"),
    ('Э', "Ӭӭ"),
    ('Ѵ', "Ѷѷ"),
    ('Ә', "Ӛӛ"),
    ('Ө', "Ӫӫ"),
];

static FOLDED: LazyLock<HashMap<char, char>> =
    LazyLock::new(|| FOLDS.iter().flat_map(|(base, forms)| forms.chars().map(|form| (form, *base))).collect());

pub(super) fn weight(character: char) -> char {
    match u32::from(character) {
        ..0x80 => character.to_ascii_uppercase(),
        0x1_0000.. => char::REPLACEMENT_CHARACTER,
        _ => FOLDED.get(&character).copied().unwrap_or_else(|| capital(character)),
    }
}

fn capital(character: char) -> char {
    // Other letters got their capitals after the collation was fixed.
    let has_capital = matches!(
        u32::from(character),
        0xb5 | 0xe6..=0x133 | 0x140..=0x142 | 0x14b..=0x17f | 0x183..=0x18c | 0x192..=0x199 | 0x1a3..=0x1a8
            | 0x1ad..=0x1b9 | 0x1bd | 0x1bf | 0x1c5..=0x21d | 0x223..=0x225 | 0x253..=0x254 | 0x256..=0x257 | 0x259
            | 0x25b | 0x260 | 0x263 | 0x268..=0x269 | 0x26f | 0x272 | 0x275 | 0x280 | 0x283 | 0x288 | 0x28a..=0x28b
            | 0x292 | 0x345 | 0x3b1..=0x3d6 | 0x3db..=0x3f1 | 0x430..=0x481 | 0x48d..=0x4c4 | 0x4c8 | 0x4cc
            | 0x4d5..=0x4e9 | 0x561..=0x586 | 0x1f71..=0x1f7d | 0x1fbe | 0x2170..=0x217f | 0x24d0..=0x24e9
            | 0xff41..=0xff5a
    );
    character.to_uppercase().next().filter(|_| has_capital).unwrap_or(character)
}
