"""English words that are also used as names or account names. Alone, they do not identify an annotator."""

_FUNCTION_WORDS = """
    about all also am an and any are as at be because but by can did do first for from had has have he her here him his
    how if in is it its last like me more most my new no nobody none not of old on one only or other our out same second
    she so some someone than that the their them then there they third this three to too two up us very was we what when
    which who why will with yes you your
"""
_NAMES = """
    al amber angel april art august autumn baker bell best bill bob brown buck carol chase chip christian cliff cook
    crystal daisy dawn dean don drew earl eve faith field frank gay gene good grace grant gray green guy harry hill
    holly honey hope hunter iris ivy jack jade joy june king lily little long love low ma major man mark max may mike
    miles min nick park pat penny price ray rich rob robin rock rose ruby sandy short sky song strong sue summer sun
    sunny ward white wood young black blue red
"""
_ROLES = """
    admin anon anonymous annotator answer author coder contact crowd data default demo editor expert gold guest help
    human id info item judge label labeler labeller lead mail main model office owner participant person rater reader
    review reviewer round student study support task teacher team test tester text unknown user vote voter worker
"""
COMMON_WORDS = frozenset(f"{_FUNCTION_WORDS} {_NAMES} {_ROLES}".split())
