"""The fixed corpus, written for this project, and the counterexamples that `deep` runs add to it."""

import itertools
import string
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from tokparity.core.storage import cache_path, digest, write_atomically

PROSE = {
    "English": "It's 7 o'clock; we'll leave, but they'd rather wait… “Don’t,” she said — I'M SURE YOU'RE late!",
    "French": "L'été dernier, à Nîmes, nous avons goûté des œufs brouillés\u00a0: "
    "«\u202fc'était délicieux\u202f!\u202f»",
    "German": "Die Straße führt über fünf Brücken; „Größe“ ändert nichts an 3,5 m² und 20 °C.",
    "Spanish": "¿Dónde está el niño? ¡Mañana llegará a las 8:30 con un pingüino!",
    "Portuguese": "A população do 1º distrito não vê razão para mudar às três horas.",
    "Polish": "Żółta łódź płynie wzdłuż brzegu, a gęś śpi pod mostem.",
    "Czech": "Řeka teče přes náměstí a děti už jdou domů.",
    "Turkish": "İstanbul'da ılık bir sabah; çocuklar dağa doğru yürüyor.",
    "Icelandic": "Það rignir í dag og börnin æfa sig við ána.",
    "Vietnamese": "Buổi sáng, người Việt thường uống cà phê sữa đá ở vỉa hè.",
    "Yoruba": "Ọmọ náà fẹ́ lọ sí ọjà ní àárọ̀.",
    "Greek": "Ο καιρός σήμερα είναι καλός· ΠΑΜΕ ΣΤΟΥΣ ΛΟΦΟΥΣ;",
    "Russian": "Сегодня идёт дождь, и поезд № 12 опаздывает на пять минут.",
    "Ukrainian": "Її сім'я живе біля річки, де є старий ґанок.",
    "Armenian": "Այսօր եղանակը լավ է, գնանք այգի։",
    "Georgian": "დღეს კარგი ამინდია და ჩვენ მთაში მივდივართ.",
    "Hebrew": "היום יורד גשם, והרכבת מאחרת ב־5 דקות. שָׁלוֹם!",
    "Arabic": "الطقس جميل اليوم، هل نذهب إلى السوق في الساعة ٣؟ شُكْرًا.",
    "Persian": "ما می\u200cخواهیم فردا ۲ کتاب بخریم.",
    "Urdu": "آج موسم اچھا ہے، ہم بازار جائیں گے۔",
    "Syriac": "ܫܠܡܐ ܥܠ ܒܝܬܐ",
    "Dhivehi": "މިއަދު ވާރޭ ވެހޭ",
    "Hindi": "आज मौसम अच्छा है और हम हिन्दी की ३ किताबें पढ़ेंगे।",
    "Bengali": "আজ বৃষ্টি হচ্ছে, তাই আমরা ঘরে বসে বই পড়ছি।",
    "Punjabi": "ਅੱਜ ਮੌਸਮ ਚੰਗਾ ਹੈ, ਅਸੀਂ ਪਿੰਡ ਜਾਵਾਂਗੇ।",
    "Gujarati": "આજે હવામાન સારું છે, અમે બજારમાં જઈશું.",
    "Odia": "ଆଜି ପାଗ ଭଲ ଅଛି।",
    "Tamil": "இன்று மழை பெய்கிறது, நாங்கள் வீட்டில் இருக்கிறோம்.",
    "Telugu": "ఈ రోజు వాతావరణం బాగుంది.",
    "Kannada": "ಇಂದು ಮಳೆ ಬರುತ್ತಿದೆ, ನಾವು ಮನೆಯಲ್ಲಿದ್ದೇವೆ.",
    "Malayalam": "ഇന്ന് നല്ല മഴയുണ്ട്, ഞങ്ങൾ വീട്ടിലാണ്.",
    "Sinhala": "අද ශ්\u200dරී ලංකාවේ වැසි වැටේ.",
    "Thai": "วันนี้อากาศดี เราจะไปดื่มน้ำที่ตลาดตอน ๕ โมง",
    "Lao": "ມື້ນີ້ອາກາດດີ ພວກເຮົາໄປຕະຫຼາດ",
    "Khmer": "ថ្ងៃនេះអាកាសធាតុល្អណាស់។",
    "Burmese": "ဒီနေ့ ရာသီဥတု ကောင်းတယ်။",
    "Tibetan": "དེ་རིང་གནམ་གཤིས་ཡག་པོ་འདུག།",
    "Mongolian": "ᠮᠣᠩᠭᠣᠯ ᠪᠢᠴᠢᠭ",
    "Amharic": "ዛሬ አየሩ ጥሩ ነው፣ ወደ ገበያ እንሄዳለን።",
    "Tamazight": "ⴰⵣⵓⵍ ⴼⵍⵍⴰⵡⵏ",
    "Cherokee": "ᎣᏏᏲ ᏣᎳᎩ",
    "Inuktitut": "ᐃᓄᒃᑎᑐᑦ ᐅᖃᐅᓯᖅ",
    "Chinese": "今天天气很好，我们下午3点去公园（带上水）好吗？",
    "Traditional Chinese": "這條鐵路經過臺灣東部；風景「非常」美麗！",
    "Japanese": "今日はいい天気ですね。\u3000コーヒーを２杯ください〜。",
    "Korean": "오늘은 날씨가 좋아서 한국어 책 2권을 읽었습니다.",
}

EMOJI = (
    "Great work 👍🏽 see you soon 🙂🙂!",
    "👩\u200d👩\u200d👧\u200d👦 🧑🏿\u200d🚀 🏳\ufe0f\u200d🌈 ❤\ufe0f\u200d🔥",
    "🇧🇷🇯🇵 1\ufe0f\u20e3 ✅ ⚠\ufe0f done🎉",
    "🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
)

CODE = (
    'def area(r: float) -> float:\n    """Doc."""\n    if r <= 0 or r != r:\n        return 0\n\n    return 3.14 * '
    "r**2\n",
    "for (int i = 0; i < n; ++i) {\n\tif (a[i] != b ? x : y) {\n\t\tsum += p->next;\r\n\t}\r\n}\n",
    "SELECT t.id , count(*) FROM t WHERE name = 'O''Neil' ;\n  -- it 's a note .\n",
    "$ cd ~/src && ls -la . | grep '^d' > /dev/null 2>&1; echo `date` ${HOME}\\n",
    '<div class="a">&amp; <br/></div>\n<!-- x -->\n\\frac{a_1}{b^2} \\alpha',
    "getHTTPResponseCode snake_case_name __init__ CONSTANT_42 kebab-case iPhone15Pro",
    '{"id": 17, "tags": ["a", "b"], "ok": true, "note": null, "path": "C:\\\\tmp\\u00e9"}',
    '{\n  "rows": [\n    [1, 2],\n    [30, 400]\n  ]\n}',
    "# Title\n\n1. First\n2. Second\n   - **bold**, _it_\n\n| a | b |\n|---|---|\n| 1 | 22 |\n\n```py\nx = 1\n```\n",
    "Steps:\n\n1. Boil water.\n\n2. Add tea.",
    "https://example.com/a/b?q=1&lang=pt-BR#top, user.name+tag@example.org, 192.0.2.1:8080",
    "1,234,567.89 -0.5 1e-9 0xFF 2031-04-09T23:59:01Z 12% $5 €7 £9 ¥100 3/4 v1.2.3 ½ ™ ± × → ≤",
    "a != b",
    "=" * 40 + "\n" + "-" * 72 + "\n" + " " * 24 + "x",
    *("1234567890123"[:length] for length in range(1, 14)),
)

# The commonest come first, because the first of equally short inputs is the one that is shown.
WHITESPACE = ("\n", " ", "\t", "\r\n", "\r", "\u00a0", "\u3000", "\u2009", "\u2028", "\x0b", "\x0c", "\x85")

UNUSUAL = (
    *(unicodedata.normalize("NFD", PROSE[language]) for language in ("French", "Vietnamese", "Korean", "Greek")),
    "ﬁne Ⅷ ｶﾀｶﾅ ㎏ ① Ｆｕｌｌ 𝐛𝐨𝐥𝐝",
    "soft\u00adhyphen zero\u200bwidth \ufeffmark \u202eright to left\u202c \ufffd \ue000 a▁b",
    "\x1b[31mred\x1b[0m",
    "Z\u0351\u036b\u0343a\u0300\u0301\u0302 𓂀 𐌰𐌱 𠀀",
    *(f"a{chr(code)}b" for code in (*range(32), 127, 128, 159)),
)


def fixed_corpus() -> list[str]:
    characters = [frame.format(char) for char in string.printable[:94] for frame in ("{}", " {}", "a{0}{0}b")]
    # How a run is cut up depends on its exact length.
    rules = [char * length for char in "-=*_.# " for length in range(3, 34)]
    return ["", *PROSE.values(), *EMOJI, *CODE, *_whitespace_frames(), *characters, *rules, *UNUSUAL]


def long_inputs(length: int) -> list[str]:
    """Return runs of one character, a single word of `length` characters, and all the prose as one text."""
    runs = [unit * (length // len(unit)) for unit in ("a", " ", "\n", "-", "9", "ab", "é", "字", "🙂")]
    return [*runs, ("pneumono" * length)[:length], " ".join(PROSE.values())]


def _whitespace_frames() -> list[str]:
    """Put each run of whitespace between each pair of neighbours, such as a digit and a letter."""
    runs = [space * count for space in WHITESPACE for count in (1, 2, 3)]
    runs += [" " * count for count in (4, 5, 8, 17)]
    runs += [first + second for first, second in itertools.permutations(WHITESPACE[:3], 2)]
    runs += ["\n    ", " \n\n "]
    sides = ("", "1", "a", ".", "字")
    return [left + run + right for run in runs for left in sides for right in sides]


def saved_counterexamples(model: str) -> list[str]:
    """Return the texts on which earlier `deep` runs of this model found a difference."""
    return [path.read_bytes().decode(errors="ignore") for path in sorted(_counterexample_folder(model).glob("*.txt"))]


def save_counterexamples(model: str, texts: Iterable[str]) -> None:
    """Keep these texts for later runs, so that a failure cannot come and go with the seed."""
    # Each text has its own file, so that simultaneous runs cannot overwrite each other's texts.
    for text in texts:
        write_atomically(_counterexample_folder(model) / f"{digest(text)}.txt", text)


def _counterexample_folder(model: str) -> Path:
    # Not "counterexamples", where releases before 0.3.0 also kept text from --corpus.
    return cache_path("found-inputs", digest(model))
