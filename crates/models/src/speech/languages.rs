//! The languages that Whisper knows, by their codes and their names in English.

const NAMES: &str = "\
    af=afrikaans, am=amharic, ar=arabic, as=assamese, az=azerbaijani, ba=bashkir, be=belarusian, \
    bg=bulgarian, bn=bengali, bo=tibetan, br=breton, bs=bosnian, ca=catalan, ca=valencian, \
    cs=czech, cy=welsh, da=danish, de=german, el=greek, en=english, es=castilian, es=spanish, \
    et=estonian, eu=basque, fa=persian, fi=finnish, fo=faroese, fr=french, gl=galician, \
    gu=gujarati, ha=hausa, haw=hawaiian, he=hebrew, hi=hindi, hr=croatian, ht=haitian, \
    ht=haitian creole, hu=hungarian, hy=armenian, id=indonesian, is=icelandic, it=italian, \
    ja=japanese, jw=javanese, ka=georgian, kk=kazakh, km=khmer, kn=kannada, ko=korean, la=latin, \
    lb=letzeburgesch, lb=luxembourgish, ln=lingala, lo=lao, lt=lithuanian, lv=latvian, \
    mg=malagasy, mi=maori, mk=macedonian, ml=malayalam, mn=mongolian, mr=marathi, ms=malay, \
    mt=maltese, my=burmese, my=myanmar, ne=nepali, nl=dutch, nl=flemish, nn=nynorsk, no=norwegian, \
    oc=occitan, pa=panjabi, pa=punjabi, pl=polish, ps=pashto, ps=pushto, pt=portuguese, \
    ro=moldavian, ro=moldovan, ro=romanian, ru=russian, sa=sanskrit, sd=sindhi, si=sinhala, \
    si=sinhalese, sk=slovak, sl=slovenian, sn=shona, so=somali, sq=albanian, sr=serbian, \
    su=sundanese, sv=swedish, sw=swahili, ta=tamil, te=telugu, tg=tajik, th=thai, tk=turkmen, \
    tl=tagalog, tr=turkish, tt=tatar, uk=ukrainian, ur=urdu, uz=uzbek, vi=vietnamese, yi=yiddish, \
    yo=yoruba, yue=cantonese, zh=chinese, zh=mandarin";

/// The code for a language's name, its code or its token, in any case.
pub(super) fn code(language: &str) -> String {
    let given = language.trim().trim_start_matches("<|").trim_end_matches("|>").to_lowercase();
    let mut pairs = NAMES.split(", ").filter_map(|pair| pair.split_once('='));
    let named = pairs.find(|(_, name)| *name == given);
    named.map_or(given, |(code, _)| code.into())
}
