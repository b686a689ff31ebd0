#include "text/language_codes.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

// ISO 639-3 codes with their ISO 639-1 codes.
static const char SHORT_CODES[] =
    "aar=aa abk=ab afr=af aka=ak amh=am ara=ar arg=an asm=as ava=av ave=ae aym=ay aze=az bak=ba "
    "bam=bm bel=be ben=bn bis=bi bod=bo bos=bs bre=br bul=bg cat=ca ces=cs cha=ch che=ce chu=cu "
    "chv=cv cor=kw cos=co cre=cr cym=cy dan=da deu=de div=dv dzo=dz ell=el eng=en epo=eo est=et "
    "eus=eu ewe=ee fao=fo fas=fa fij=fj fin=fi fra=fr fry=fy ful=ff gla=gd gle=ga glg=gl glv=gv "
    "grn=gn guj=gu hat=ht hau=ha hbs=sh heb=he her=hz hin=hi hmo=ho hrv=hr hun=hu hye=hy ibo=ig "
    "ido=io iii=ii iku=iu ile=ie ina=ia ind=id ipk=ik isl=is ita=it jav=jv jpn=ja kal=kl kan=kn "
    "kas=ks kat=ka kau=kr kaz=kk khm=km kik=ki kin=rw kir=ky kom=kv kon=kg kor=ko kua=kj kur=ku "
    "lao=lo lat=la lav=lv lim=li lin=ln lit=lt ltz=lb lub=lu lug=lg mah=mh mal=ml mar=mr mkd=mk "
    "mlg=mg mlt=mt mon=mn mri=mi msa=ms mya=my nau=na nav=nv nbl=nr nde=nd ndo=ng nep=ne nld=nl "
    "nno=nn nor=no nya=ny oci=oc oji=oj ori=or orm=om oss=os pan=pa pli=pi pol=pl por=pt "
    "pus=ps que=qu roh=rm ron=ro run=rn rus=ru sag=sg san=sa sin=si slk=sk slv=sl sme=se smo=sm "
    "sna=sn snd=sd som=so sot=st spa=es sqi=sq srd=sc srp=sr ssw=ss sun=su swa=sw swe=sv tah=ty "
    "tam=ta tat=tt tel=te tgk=tg tgl=tl tha=th tir=ti ton=to tsn=tn tso=ts tuk=tk tur=tr twi=tw "
    "uig=ug ukr=uk urd=ur uzb=uz ven=ve vie=vi vol=vo wln=wa wol=wo xho=xh yid=yi yor=yo zha=za "
    "zho=zh zul=zu ";

// The standard variety of a macrolanguage, which is what a model offers under the wider name.
static const char VARIETIES[] =
    "als=sq arb=ar ayr=ay azj=az cmn=zh ekk=et fil=tl fuv=ff gaz=om khk=mn kmr=ku knc=kr lvs=lv "
    "nob=no npi=ne ory=or pbt=ps pes=fa plt=mg quy=qu swh=sw uzn=uz ydd=yi zsm=ms ";

// ISO 639-5 codes of language families, and "mul".
static const char GROUPS[] =
    "aav afa alg alv apa aqa aql art ath auf aus awd azc bad bai bat ber bih bnt btk cai cau cba "
    "ccn ccs cdc cdd cel cmc cpe cpf cpp crp csu cus day dmn dra egx esx euq fiu fox gem gme gmq "
    "gmw grk hmx hok hyx iir ijo inc ine ira iro itc jpx kar kdo khi kro map mkh mno mul mun myn "
    "nah nai ngf nic nub omq omv oto paa phi plf poz pqe pqw pra qwe roa sai sal sdv sem sgn sio "
    "sit sla smi son sqj ssa syd tai tbq trk tup tut tuw urj wak wen xgn xnd ypk zhx zle zls zlw "
    "znd ";

// Codes that are another way to write a longer one: Bokmal, OPUS's Brazilian, and retired ones.
static const char *const SYNONYMS[][2] = {
    {"nb", "nob"}, {"pob", "pt-br"}, {"iw", "he"}, {"in", "id"}, {"jw", "jv"}};

static bool same(const char *a, const char *b) { return strcmp(a, b) == 0; }

static bool shorten(const char *table, char base[4]) {
  for (const char *entry = table; *entry; entry += strlen("deu=de ")) {
    if (memcmp(entry, base, 3) != 0) continue;
    snprintf(base, 4, "%.2s", entry + 4);
    return true;
  }
  return false;
}

static void read_subtag(LanguageCode *code, const char *subtag) {
  if (strlen(subtag) == 4 && !*code->script)
    memcpy(code->script, subtag, sizeof code->script);
  else if (!*code->region && !same(subtag, "xx"))  // mBART's "XX" is no region
    snprintf(code->region, sizeof code->region, "%s", subtag);
}

LanguageCode language_code_parse(const char *text) {
  LanguageCode code = {0};
  // A locale's encoding, as in "en_US.UTF-8", is left out.
  char copy[sizeof code.region], *rest = copy;
  snprintf(copy, sizeof copy, "%.*s", (int)strcspn(text, "."), text);
  for (char *c = copy; *c; c++) *c = (char)tolower((unsigned char)*c);
  for (size_t i = 0; i < sizeof SYNONYMS / sizeof *SYNONYMS; i++) {
    size_t length = strlen(SYNONYMS[i][0]);
    if (strcspn(copy, "_-") != length || memcmp(copy, SYNONYMS[i][0], length) != 0) continue;
    char longer[2 * sizeof copy];
    snprintf(longer, sizeof longer, "%s%s", SYNONYMS[i][1], copy + length);
    memcpy(copy, longer, sizeof copy - 1);
    copy[sizeof copy - 1] = '\0';
  }
  const char *first = strsep(&rest, "_-");
  if (strlen(first) >= sizeof code.base) return code;
  memcpy(code.base, first, strlen(first));
  if (!shorten(SHORT_CODES, code.base) && shorten(VARIETIES, code.base))
    memcpy(code.variety, first, sizeof code.variety);
  while (rest) read_subtag(&code, strsep(&rest, "_-"));
  return code;
}

// Chinese is the one language whose regions, and whose bare code, stand for a script.
static const char *script_of(const LanguageCode *code) {
  if (*code->script || !same(code->base, "zh")) return code->script;
  bool traditional =
      same(code->region, "tw") || same(code->region, "hk") || same(code->region, "mo");
  return traditional ? "hant" : "hans";
}

// From 0, for a script that will not do, to 3.
static int script_agreement(const LanguageCode *asked, const LanguageCode *offered, bool read) {
  const char *wanted = script_of(asked), *found = script_of(offered);
  // Where OPUS-MT has both, ">>cmn<<" is a mixture and ">>cmn_Hans<<" is what it says.
  bool stated = *offered->script || *offered->region;
  if (same(wanted, found)) return *found && !stated ? 2 : 3;
  bool insists = *asked->script || (*wanted && *asked->region);
  return !insists || (read && !*offered->script);
}

int language_code_agreement(const char *asked, const char *offered, bool read) {
  enum { EXACT = 100 };
  if (strcasecmp(asked, offered) == 0) return EXACT + same(asked, offered);
  LanguageCode a = language_code_parse(asked), b = language_code_parse(offered);
  int script = *a.base && same(a.base, b.base) ? script_agreement(&a, &b, read) : 0;
  int region = same(a.region, b.region) ? 2 : !*b.region;
  return script ? 8 * script + 2 * region + same(a.variety, b.variety) : 0;
}

bool language_code_is_single(const char *text) {
  size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz");
  return !text[length] && (length == 2 || (length == 3 && !strstr(GROUPS, text)));
}

bool language_code_is_known(const char *text) {
  static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
  // "Ben", "Dan" and "Al" are people.
  bool is_name = isupper((unsigned char)text[0]) && islower((unsigned char)text[1]);
  LanguageCode code = language_code_parse(text);
  if (is_name || text[strspn(text, LETTERS)] || strlen(code.base) != 2) return false;
  char entry[8];
  snprintf(entry, sizeof entry, "=%s ", code.base);
  return strstr(SHORT_CODES, entry) != NULL;
}

static const LanguageNames NAMES[] = {
    {"ar", "Arabic", "阿拉伯语", "العربية"},
    {"bg", "Bulgarian", "保加利亚语", "Български"},
    {"bn", "Bengali", "孟加拉语", "বাংলা"},
    {"ca", "Catalan", "加泰罗尼亚语", "Català"},
    {"cs", "Czech", "捷克语", "Čeština"},
    {"da", "Danish", "丹麦语", "Dansk"},
    {"de", "German", "德语", "Deutsch"},
    {"el", "Greek", "希腊语", "Ελληνικά"},
    {"en", "English", "英语", "English"},
    {"es", "Spanish", "西班牙语", "Español"},
    {"et", "Estonian", "爱沙尼亚语", "Eesti"},
    {"fa", "Persian", "波斯语", "فارسی"},
    {"fi", "Finnish", "芬兰语", "Suomi"},
    {"fr", "French", "法语", "Français"},
    {"gu", "Gujarati", "古吉拉特语", "ગુજરાતી"},
    {"he", "Hebrew", "希伯来语", "עברית"},
    {"hi", "Hindi", "印地语", "हिन्दी"},
    {"hr", "Croatian", "克罗地亚语", "Hrvatski"},
    {"hu", "Hungarian", "匈牙利语", "Magyar"},
    {"id", "Indonesian", "印尼语", "Bahasa Indonesia"},
    {"it", "Italian", "意大利语", "Italiano"},
    {"ja", "Japanese", "日语", "日本語"},
    {"kk", "Kazakh", "哈萨克语", "Қазақша"},
    {"km", "Khmer", "高棉语", "ខ្មែរ"},
    {"ko", "Korean", "韩语", "한국어"},
    {"lt", "Lithuanian", "立陶宛语", "Lietuvių"},
    {"lv", "Latvian", "拉脱维亚语", "Latviešu"},
    {"mn", "Mongolian", "蒙古语", "Монгол"},
    {"mr", "Marathi", "马拉地语", "मराठी"},
    {"ms", "Malay", "马来语", "Bahasa Melayu"},
    {"my", "Burmese", "缅甸语", "မြန်မာ"},
    {"nl", "Dutch", "荷兰语", "Nederlands"},
    {"no", "Norwegian", "挪威语", "Norsk"},
    {"pl", "Polish", "波兰语", "Polski"},
    {"pt", "Portuguese", "葡萄牙语", "Português"},
    {"ro", "Romanian", "罗马尼亚语", "Română"},
    {"ru", "Russian", "俄语", "Русский"},
    {"sk", "Slovak", "斯洛伐克语", "Slovenčina"},
    {"sl", "Slovenian", "斯洛文尼亚语", "Slovenščina"},
    {"sr", "Serbian", "塞尔维亚语", "Српски"},
    {"sv", "Swedish", "瑞典语", "Svenska"},
    {"sw", "Swahili", "斯瓦希里语", "Kiswahili"},
    {"ta", "Tamil", "泰米尔语", "தமிழ்"},
    {"te", "Telugu", "泰卢固语", "తెలుగు"},
    {"th", "Thai", "泰语", "ไทย"},
    {"tl", "Filipino", "菲律宾语", "Filipino"},
    {"tr", "Turkish", "土耳其语", "Türkçe"},
    {"uk", "Ukrainian", "乌克兰语", "Українська"},
    {"ur", "Urdu", "乌尔都语", "اردو"},
    {"vi", "Vietnamese", "越南语", "Tiếng Việt"},
    {"zh", "Chinese", "中文", "中文"},
};
enum { NAME_COUNT = sizeof NAMES / sizeof *NAMES };
static const LanguageNames TRADITIONAL = {"zh", "Traditional Chinese", "繁体中文", "繁體中文"};

const LanguageNames *language_code_names(const char *text) {
  LanguageCode code = language_code_parse(text);
  if (!strcmp(code.base, "zh") && (!strcmp(code.script, "hant") || !strcmp(code.region, "tw")))
    return &TRADITIONAL;
  for (const LanguageNames *names = NAMES; names < NAMES + NAME_COUNT; names++)
    if (!strcmp(names->code, code.base)) return names;
  return NULL;
}

const LanguageNames *language_code_named(Slice text) {
  if (!utf8_is_valid(text)) return NULL;
  for (int i = 0; i <= NAME_COUNT; i++) {
    const LanguageNames *names = i < NAME_COUNT ? &NAMES[i] : &TRADITIONAL;
    if (utf8_equals_any_case(text, slice_of(names->english)) ||
        utf8_equals_any_case(text, slice_of(names->own)))
      return names;
  }
  return NULL;
}
