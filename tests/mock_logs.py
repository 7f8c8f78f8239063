"""Made-up logs, with just the lines that cclib reads."""

import periodictable

RULE = " " + "-" * 69 + "\n"


def gaussian(atoms, basis, hartree, frequencies=(), functional="RB3LYP", charge=0, multiplicity=1):
    numbers = [periodictable.elements.symbol(element).number for element, _ in atoms]
    rows = "".join(
        f"{n:7}{number:11}{0:12}    {x:12.6f}{y:12.6f}{z:12.6f}\n"
        for n, (number, (_, (x, y, z))) in enumerate(zip(numbers, atoms, strict=True), 1)
    )
    text = (
        " Copyright (c) 1988-2017, Gaussian, Inc.  All Rights Reserved.\n"
        f" Symbolic Z-matrix:\n Charge = {charge:2} Multiplicity = {multiplicity}\n Redundant coordinates\n\n"
        f"{'Standard orientation:':>46}\n{RULE} Center     Atomic      Atomic             Coordinates (Angstroms)\n"
        f" Number     Number       Type             X           Y           Z\n{RULE}{rows}{RULE}"
        f" Standard basis: {basis} (5D, 7F)\n"
        f" SCF Done:  E({functional}) =  {hartree:.9f}     A.U. after   10 cycles\n"
    )
    if frequencies:
        text += (
            " Harmonic frequencies (cm**-1), IR intensities (KM/Mole), Raman scattering\n and normal coordinates:\n"
            f" Frequencies --{''.join(f'{one:23.4f}' for one in frequencies)}\n\n"
        )
    return text + " Normal termination of Gaussian 16 at Mon Jan  1 00:00:00 2024.\n"


def orca(atoms, keywords, basis, hartree):
    rows = "".join(f"  {element:<2}{x:14.6f}{y:14.6f}{z:14.6f}\n" for element, (x, y, z) in atoms)
    bar, dashes = "=" * 80 + "\n", "-" * 33 + "\n"
    return (
        f"                                 * O   R   C   A *\nYour calculation utilizes the basis: {basis}\n"
        f"{bar}INPUT FILE\n{bar}NAME = job.inp\n|  1> ! {keywords} {basis}\n|  2>    ****END OF INPUT****\n{bar}"
        f"{dashes}CARTESIAN COORDINATES (ANGSTROEM)\n{dashes}{rows}\n"
        " Density Functional    Method          .... DFT(GTOs)\n"
        " Total Charge           Charge          ....    0\n Multiplicity           Mult            ....    1\n"
        "               *           SCF CONVERGED AFTER   9 CYCLES          *\n"
        f"Total Energy       :        {hartree:.8f} Eh           0.00000 eV\n\n"
        "  Last Energy change         ...    1e-09  Tolerance :   1e-08\n\n"
        "                             ****ORCA TERMINATED NORMALLY****\n"
    )
