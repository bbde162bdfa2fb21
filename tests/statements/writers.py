"""A small writer for each statement format. The same made-up statements can be written in any of them."""

import random
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from xml.sax.saxutils import escape

DAY = date(2026, 3, 2)
IBAN = "DE02120300000000202051"


@dataclass
class Payment:
    amount: Decimal
    reference: str | None = None
    bank_reference: str | None = None
    text: str = "Payment"
    name: str = "ACME LTD"
    is_booked: bool = True
    details: list["Payment"] = field(default_factory=list)

    def __post_init__(self):
        self.amount = Decimal(self.amount)


@dataclass
class Statement:
    """One account's day. `closing` is given only to make a statement that does not tie."""

    payments: list[Payment]
    opening: Decimal = Decimal(1000)
    number: int = 1
    day: date = DAY
    account: str = IBAN
    currency: str = "EUR"
    closing: Decimal | None = None
    page: int = 1
    is_last_page: bool = True

    def __post_init__(self):
        self.opening = Decimal(self.opening)
        self.closing = self.opening + sum(self.amounts) if self.closing is None else Decimal(self.closing)

    @property
    def amounts(self):
        return [payment.amount for payment in self.payments if payment.is_booked]

    def summary(self, sign):
        """The number and the sum of the credits, or of the debits."""
        amounts = [abs(amount) for amount in self.amounts if amount * sign > 0]
        return len(amounts), sum(amounts, Decimal(0))


def camt(statements, intraday=False, version=2, notification=False):
    kinds = {"053": ("Stmt", "Stmt"), "052": ("AcctRpt", "Rpt"), "054": ("DbtCdtNtfctn", "Ntfctn")}
    root, tag = kinds[kind := "054" if notification else "052" if intraday else "053"]

    def money(amount, currency):
        return f'<Amt Ccy="{currency}">{abs(amount)}</Amt><CdtDbtInd>{"DBIT" if amount < 0 else "CRDT"}</CdtDbtInd>'

    def detail(it, currency):
        party, name = "Cdtr" if it.amount < 0 else "Dbtr", f"<Nm>{escape(it.name)}</Nm>"
        amount = f'<AmtDtls><TxAmt><Amt Ccy="{currency}">{abs(it.amount)}</Amt></TxAmt></AmtDtls>'
        return (
            f"<TxDtls><Refs><EndToEndId>{it.reference or 'NOTPROVIDED'}</EndToEndId></Refs>"
            f"{money(it.amount, currency) if version > 2 else amount}"
            f"<RltdPties><{party}>{f'<Pty>{name}</Pty>' if version > 6 else name}</{party}>"
            f"<{party}Acct><Id><IBAN>NL91ABNA0417164300</IBAN></Id></{party}Acct></RltdPties>"
            f"<RmtInf><Ustrd>{escape(it.text)}</Ustrd></RmtInf></TxDtls>"
        )

    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f'<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.{kind}.001.{version:02}"><BkToCstmr{root}>',
        "<GrpHdr><MsgId>M1</MsgId><CreDtTm>2026-03-02T18:00:00</CreDtTm></GrpHdr>",
    ]
    for it in statements:
        paging = f"<PgNb>{it.page}</PgNb><LastPgInd>{str(it.is_last_page).lower()}</LastPgInd>"
        lines.append(f"<{tag}><Id>S{it.number}</Id><{tag}Pgntn>{paging}</{tag}Pgntn>")
        lines.append(f"<ElctrncSeqNb>{it.number}</ElctrncSeqNb><Acct><Id><IBAN>{it.account}</IBAN></Id></Acct>")
        opening, closing = "ITBD" if it.page > 1 else "OPBD", "CLBD" if it.is_last_page and not intraday else "ITBD"
        for code, amount in () if notification else ((opening, it.opening), (closing, it.closing), ("CLAV", 7)):
            code = f"<Tp><CdOrPrtry><Cd>{code}</Cd></CdOrPrtry></Tp>"
            lines.append(f"<Bal>{code}{money(amount, it.currency)}<Dt><Dt>{it.day}</Dt></Dt></Bal>")
        totals = (
            "<{0}><NbOfNtries>{1}</NbOfNtries><Sum>{2}</Sum></{0}>".format(name, *it.summary(sign))
            for name, sign in (("TtlCdtNtries", 1), ("TtlDbtNtries", -1))
        )
        lines.append(f"<TxsSummry>{''.join(totals)}</TxsSummry>")
        for payment in it.payments:
            status = "BOOK" if payment.is_booked else "PDNG"
            status = f"<Cd>{status}</Cd>" if version > 6 else status
            details = "".join(detail(each, it.currency) for each in payment.details or [payment])
            lines.append(
                f"<Ntry>{money(payment.amount, it.currency)}<Sts>{status}</Sts>"
                f"<BookgDt><Dt>{it.day}</Dt></BookgDt><ValDt><Dt>{it.day}</Dt></ValDt>"
                + (f"<AcctSvcrRef>{payment.bank_reference}</AcctSvcrRef>" if payment.bank_reference else "")
                + "<BkTxCd><Domn><Cd>PMNT</Cd><Fmly><Cd>RCDT</Cd><SubFmlyCd>ESCT</SubFmlyCd></Fmly></Domn></BkTxCd>"
                f"<NtryDtls>{details}</NtryDtls></Ntry>"
            )
        lines.append(f"</{tag}>")
    return "\n".join([*lines, f"</BkToCstmr{root}></Document>\n"])


def mt940(statements, intraday=False):
    def number(amount):
        return f"{abs(amount):.2f}".replace(".", ",")

    def balance(amount, it):
        return f"{'D' if amount < 0 else 'C'}{it.day:%y%m%d}{it.currency}{number(amount)}"

    lines = []
    for it in statements:
        lines += [f":20:S{it.number}", f":25:{it.account}", f":28C:{it.number:05}/{it.page:03}"]
        if intraday:
            lines += [f":34F:{it.currency}0,", f":13D:{it.day:%y%m%d}1200+0100"]
        else:
            lines.append(f":60{'M' if it.page > 1 else 'F'}:{balance(it.opening, it)}")
        for payment in it.payments:
            mark = "E" * (not payment.is_booked) + ("D" if payment.amount < 0 else "C")
            references = (payment.reference or "NONREF") + f"//{payment.bank_reference}" * bool(payment.bank_reference)
            lines.append(f":61:{it.day:%y%m%d%m%d}{mark}{number(payment.amount)}NTRF{references}")
            text = f":86:166?00TRANSFER?20{payment.text[:27]}?21{payment.text[27:]}?32{payment.name}"
            lines += [text[start : start + 65] for start in range(0, len(text), 65)]
        if intraday:
            for mark, sign in (("D", -1), ("C", 1)):
                lines.append(f":90{mark}:{it.summary(sign)[0]}{it.currency}{number(it.summary(sign)[1])}")
        else:
            lines.append(f":62{'F' if it.is_last_page else 'M'}:{balance(it.closing, it)}")
        lines.append("-")
    return "\n".join(lines) + "\n"


def bai2(statements, intraday=False, status=1, time="0600"):
    lines, file_total = [f"01,BANK,CUSTOMER,260303,{time},1,,,2/"], 0
    for it in statements:
        start, (credits, credit_sum), (debits, debit_sum) = len(lines), it.summary(1), it.summary(-1)
        opening, closing, credit_sum, debit_sum = (
            int(n * 100) for n in (it.opening, it.closing, credit_sum, debit_sum)
        )
        lines.append(f"02,CUSTOMER,BANK,{status},{it.day:%y%m%d},2400,{it.currency},{3 if intraday else 2}/")
        lines.append(f"03,{it.account},,010,{opening},,,015,{closing},,/")
        lines.append(f"88,100,{credit_sum},{credits},,400,{debit_sum},{debits},/")
        for payment in it.payments:
            references = f"{payment.bank_reference or ''},{payment.reference or ''}"
            code = 495 if payment.amount < 0 else 195
            lines.append(f"16,{code},{int(abs(payment.amount) * 100)},Z,{references},{payment.text}")
        total = opening + closing + 2 * (credit_sum + debit_sum)
        lines.append(f"49,{total},{len(lines) - start}/")
        lines.append(f"98,{total},1,{len(lines) - start + 1}/")
        file_total += total
    return "\n".join([*lines, f"99,{file_total},{len(statements)},{len(lines) + 1}/\n"])


def ofx(statements, intraday=False, xml=False):
    def values(**texts):
        return "".join(
            f"<{tag}>{escape(str(text))}{f'</{tag}>' * xml}" for tag, text in texts.items() if text is not None
        )

    header = '<?xml version="1.0"?>\n<?OFX OFXHEADER="200" VERSION="220"?>' if xml else "OFXHEADER:100\nVERSION:102\n"
    lines = [header, "<OFX><BANKMSGSRSV1>"]
    for it in statements:
        account = values(BANKID="12030000", ACCTID=it.account, ACCTTYPE="CHECKING")
        lines.append(f"<STMTTRNRS><STMTRS>{values(CURDEF=it.currency)}<BANKACCTFROM>{account}</BANKACCTFROM>")
        lines.append("<BANKTRANLIST>")
        for payment in it.payments:
            tag = "STMTTRN" if payment.is_booked else "STMTTRNP"
            entry = values(
                TRNTYPE="XFER",
                DTPOSTED=f"{it.day:%Y%m%d}233000.000[-5:EST]",
                TRNAMT=payment.amount,
                FITID=payment.bank_reference,
                REFNUM=payment.reference,
                NAME=payment.name,
                MEMO=payment.text,
            )
            lines.append(f"<{tag}>{entry}</{tag}>")
        balance = values(BALAMT=it.closing, DTASOF=f"{it.day:%Y%m%d}")
        lines.append(f"</BANKTRANLIST><LEDGERBAL>{balance}</LEDGERBAL></STMTRS></STMTTRNRS>")
    return "\n".join([*lines, "</BANKMSGSRSV1></OFX>\n"])


WRITERS = {"camt": camt, "mt940": mt940, "bai2": bai2, "ofx": ofx}


def crowded_statements(seed, days=3):
    """Two accounts' statements, whose entries often agree in amount, reference, the bank's reference or all three."""
    pick, statements = random.Random(seed), []
    for account in (IBAN, "GB29NWBK60161331926819"):
        balance = Decimal(pick.randint(-500, 500))
        for day in range(days):
            payments = [
                Payment(
                    pick.choice(["10.00", "-10.00", "0.05", "-1234567.89"]),
                    pick.choice([None, "INV-1", "INV-2"]),
                    pick.choice([None, None, "B1", f"B{pick.randrange(10**6)}"]),
                    pick.choice(
                        ["Fee", "Rent, März & more / 2", "A long text that runs over more than one line of it"]
                    ),
                )
                for _ in range(pick.randint(0, 7))
            ]
            statements.append(Statement(payments, balance, day + 1, DAY + timedelta(day), account))
            balance = statements[-1].closing
    return statements
