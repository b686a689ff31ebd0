#include "text/language_codes.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

// ISO 639-3 codes with their ISO 639-1 codes. Bokmal counts as Norwegian.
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
    "nno=nn nob=no nor=no nya=ny oci=oc oji=oj ori=or orm=om oss=os pan=pa pli=pi pol=pl por=pt "
    "pus=ps que=qu roh=rm ron=ro run=rn rus=ru sag=sg san=sa sin=si slk=sk slv=sl sme=se smo=sm "
    "sna=sn snd=sd som=so sot=st spa=es sqi=sq srd=sc srp=sr ssw=ss sun=su swa=sw swe=sv tah=ty "
    "tam=ta tat=tt tel=te tgk=tg tgl=tl tha=th tir=ti ton=to tsn=tn tso=ts tuk=tk tur=tr twi=tw "
    "uig=ug ukr=uk urd=ur uzb=uz ven=ve vie=vi vol=vo wln=wa wol=wo xho=xh yid=yi yor=yo zha=za "
    "zho=zh zul=zu "
    // The standard variety of a macrolanguage, which is what a model offers under the wider name.
    "als=sq arb=ar ayr=ay azj=az cmn=zh ekk=et fil=tl fuv=ff gaz=om khk=mn kmr=ku knc=kr lvs=lv "
    "npi=ne ory=or pbt=ps pes=fa plt=mg quy=qu swh=sw uzn=uz ydd=yi zsm=ms ";

// ISO 639-5 codes of language families, and "mul".
static const char GROUPS[] =
    "aav afa alg alv apa aqa aql art ath auf aus awd azc bad bai bat ber bih bnt btk cai cau cba "
    "ccn ccs cdc cdd cel cmc cpe cpf cpp crp csu cus day dmn dra egx esx euq fiu fox gem gme gmq "
    "gmw grk hmx hok hyx iir ijo inc ine ira iro itc jpx kar kdo khi kro map mkh mno mul mun myn "
    "nah nai ngf nic nub omq omv oto paa phi plf poz pqe pqw pra qwe roa sai sal sdv sem sgn sio "
    "sit sla smi son sqj ssa syd tai tbq trk tup tut tuw urj wak wen xgn xnd ypk zhx zle zls zlw "
    "znd ";

LanguageCode language_code_parse(const char *text) {
  LanguageCode code = {0};
  size_t length = strcspn(text, "_-");
  if (length >= sizeof code.base) return code;
  for (size_t i = 0; i < length; i++) code.base[i] = (char)tolower((unsigned char)text[i]);
  if (text[length]) snprintf(code.variant, sizeof code.variant, "%s", text + length + 1);
  if (strcmp(code.base, "nb") == 0) code.base[1] = 'o';
  for (const char *entry = SHORT_CODES; length == 3 && *entry; entry += strlen("deu=de "))
    if (memcmp(entry, code.base, 3) == 0) snprintf(code.base, sizeof code.base, "%.2s", entry + 4);
  return code;
}

bool language_code_is_single(const char *text) {
  size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz");
  return !text[length] && (length == 2 || (length == 3 && !strstr(GROUPS, text)));
}
