"""Common names of people, in lower case and without accents.

The lists need only catch a fair part of any column of names. Those that are as often places or
ordinary words, such as Georgia, Rose and White, are left out.
"""

_GIVEN = """
aaron abdul abdullah abigail adam aditya adrian adriana agnieszka ahmad ahmed aisha akira alan
albert alberto alejandro aleksandr alessandro alex alexander alexandra alexei alfred ali alice
alicia allison amanda amelia amina amir amit amy ana anders andre andrea andreas andrew andrzej
angela anil anita anja ann anna anne annette anthony antoine antonio arjun arthur ashley astrid ava
ayse barbara beatriz ben benjamin bernard beth betty beverly bill birgit bjorn bob bonnie brandon
brenda brian brittany bruce bruno bryan camila camille carl carla carlos carmen carol caroline
carolyn catherine charles cheryl chiara chinedu chloe chris christian christina christine
christopher cindy claire clara claude claudia connie craig cristina crystal cynthia dan daniel
daniela danielle dave david deborah debra deepak denise dennis derek diana diane diego dieter dmitri
donald donna doris dorothy dylan edward eduardo elena eleni elijah elizabeth ella ellen emeka emil
emily emma emre eric erica erik erin ethan eugene eva eve evelyn ewa fatima fatma felix fernando
fiona frances francesca francesco francisco francois frank fred gabriel gabriela gary george gerald
gerhard giorgos giovanni giulia giuseppe gloria grace greg gregory hana hannah hans harold harry
hassan heather heike helen helga henrik henry hiroshi holly hugo hussein ian ibrahim igor ines
ingrid irene irina isaac isabel isabella isabelle isla ivan jack jacob jacqueline jacques jakub
james jamie jan jane janet janice jason javier jean jeff jeffrey jennifer jens jeremy jerry jesse
jessica jill jim jing joan joanna joao joe joel johan johanna johannes john jonas jonathan jorge
jose josef joseph joshua joyce juan judith judy jules julia julian julie jurgen justin karen karin
karl katarzyna kate katherine kathleen kathryn katie kayla keith kelly kenji kenneth kevin khalid
kim kimberly klaus krzysztof kwame kyle lakshmi larry lars laura lauren lawrence layla lea leah
leila lena leo leon leonard leslie liam linda lisa lori louis louise luca lucas lucia lucy luis
luigi lukas luke magdalena manuel marc marco margaret maria marie marilyn mario mark marta martha
martin mary maryam mateo matteo matthew matthias maya megan mehmet mei melanie melissa mia michael
michel michele michelle miguel mike mikhail min ming mohamed mohammad mohammed monica monika
muhammad mustafa nadia nancy natalia natalie natasha nathalie nathan neha ngozi nicholas nicolas
nicole niels nikos nina noah nora olga oliver olivia omar oscar pablo pamela paolo patricia patrick
paul paula pavel pedro peter petra philip philippe phillip pierre pieter piotr pooja priya rachel
rafael rahul raj rajesh ralph ramesh randy raul ravi raymond rebecca renate ricardo richard rita
robert roberto robin rodrigo roger rohan ronald rosa roy russell ruth ryan sabine sakura sally sam
samantha samuel sandra sanjay sara sarah scott sean sebastian sergei sergio shannon sharon shawn
shirley silvia simon sofia sophia sophie stefan stephanie stephen steve steven sunil sunita suresh
susan susanne sven svetlana sylvie takashi tamara tammy tanya tara tatiana teresa terry theresa
thomas tiffany tim timothy tina todd tom tomasz tony tracy travis tyler ursula uwe valentina valerie
vanessa vera victor vijay vikram vincent vladimir walter wayne wei wendy werner william wolfgang xin
yan yasmin yuki yusuf zachary zainab zeynep zoe александр алексеи анастасия андреи анна владимир
дмитрии екатерина елена иван ирина мария михаил наталья николаи ольга павел светлана сергеи татьяна
юлия
"""
_FAMILY = """
adams ahmed ali allen alvarez andersen anderson andersson bailey baker bauer becker bennett bernard
bianchi brooks brown campbell carter castillo chavez chen choi clark cohen collins cook cooper costa
cox cruz das davies davis demir diaz dubois dupont durand edwards esposito evans fernandez ferrari
ferreira fischer flores foster garcia gomez gonzalez gupta gutierrez hall hansen harris hernandez
hoffmann huang hughes hussain ito ivanov ivanova jackson jansen jensen jimenez johansson johnson
jones kaya kelly khan kim kobayashi koch kowalski kumar larsen lee lefebvre lewis li lin liu lopez
martin martinez mendoza meyer miller mitchell moore morales moreau morgan morris mueller muller
murphy myers nakamura nelson nguyen nielsen novak nowak okafor oliveira olsen ortiz parker patel
pereira perez peterson petrov phillips ramirez ramos reed reyes richardson richter rivera roberts
robinson rodriguez rogers romano ross rossi ruiz russo sanchez sanders santos sato schmidt schneider
schulz scott shah sharma silva singh smith souza stewart suzuki takahashi tanaka taylor thomas
thompson torres tran turner wagner walker wang ward watanabe watson weber williams wilson wong
wright wu yamamoto yang yilmaz zhang zhao zhou иванов иванова кузнецов кузнецова петров петрова
попов попова смирнов смирнова соколов
"""
GIVEN = frozenset(_GIVEN.split())
FAMILY = frozenset(_FAMILY.split())
